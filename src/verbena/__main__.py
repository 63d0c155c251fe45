from verbena.cli import main

main()
