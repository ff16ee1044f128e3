from scaljax.cli import main

main()
