from reward_server.cli.main import main

main()
