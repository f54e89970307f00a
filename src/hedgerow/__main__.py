import signal
import sys


def main() -> None:
    if sys.argv[1:2] == ["watch"]:  # a reload that is asked for during imports has nothing to do
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from hedgerow import cli

    cli.main()


if __name__ == "__main__":
    main()
