"""``python tools/bench [NAME]...``: each ``bench_NAME.py`` here, beside its peers."""

import os
import platform
from importlib import import_module
from pathlib import Path

import click
import scores
from harness import Options, sync_seconds

NAMES = sorted(file.stem[len("bench_") :] for file in Path(__file__).parent.glob("bench_*.py"))


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option(
    "--runs",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Agent runs, as JSON Lines with `id` and `messages`. Default: made-up ones.",
)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--quick", is_flag=True, help="Tiny sizes, to see that the benchmarks run.")
@click.option("--chart", type=click.Path(path_type=Path), help="Draw the ratios, in an SVG file.")
def main(
    names: tuple[str, ...], runs: Path | None, rounds: int, quick: bool, chart: Path | None
) -> None:
    """Measure eventstore beside its peers. A figure is a median, with its range in brackets."""
    print(f"Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} cores")
    print(f"A sync of the disk takes {1000 * sync_seconds():.2f} ms")
    for name in names or NAMES:
        import_module(f"bench_{name}").run(Options(runs, 1 if quick else rounds, quick))
    if scores.SCORES:
        print(f"\n{scores.table()}")
    if chart is not None:
        chart.write_text(scores.chart(), encoding="utf-8")


if __name__ == "__main__":
    main()
