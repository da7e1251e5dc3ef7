from magi_fuzz.cli import main

main()
