"""`python -m scream` is the `scream` command."""

from scream.cli import main

if __name__ == "__main__":
    main()
