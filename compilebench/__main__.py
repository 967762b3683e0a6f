from compilebench.cli.main import main

main()
