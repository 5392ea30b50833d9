import gc
import sys


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects and little garbage
    if sys.argv[1:2] == ["hook"]:  # runs at every prompt, so it goes around typer
        from natsbus.hooks.main import run_hook

        run_hook(sys.argv[2:])

    from natsbus.cli.main import run

    try:
        run()
    finally:
        gc.freeze()  # spares the exit a collection of everything that was imported


if __name__ == "__main__":
    main()
