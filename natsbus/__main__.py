def main() -> None:
    from natsbus.cli.main import run

    run()


if __name__ == "__main__":
    main()
