from goalstate.cli.main import main

main()
