from fabroll.cli.program import main

main()
