import skyrl_gym
from omegaconf import OmegaConf


def test_its_registry_makes_the_environment_and_a_step_is_scored(server):
    skyrl_gym.register("reward_server", entry_point="reward_server.trainers.skyrl:RewardEnv")
    extras = {"reward_spec": {"ground_truth": '{"rubric": ["sleep", "water"]}'}, "max_turns": 1}
    env = skyrl_gym.make("reward_server", env_config=OmegaConf.create({"url": server.url}), extras=extras)
    env.init([{"role": "user", "content": "Why rest?"}])
    step = env.step("sleep")
    assert (step["reward"], step["done"]) == (0.5, True)
    assert env.aggregate_metrics([env.get_metrics()])["reward_server/rubric_score"] == 0.5
