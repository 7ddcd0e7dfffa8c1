rewards:
  resources_servers:
    reward_server: { entrypoint: app.py, domain: other, host: 127.0.0.1, port: 6013 }

agent:
  responses_api_agents:
    simple_agent:
      entrypoint: app.py
      resources_server: { type: resources_servers, name: rewards }
      model_server: { type: responses_api_models, name: policy_model }

environment:
  environment_servers:
    legacy_agent:
      entrypoint: app.py
      agent_server: { type: responses_api_agents, name: agent }
