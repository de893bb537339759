import subprocess
import sys
from pathlib import Path

GAME = Path(__file__).parents[2] / "examples" / "story_game.py"


def test_selections_survive_and_games_are_made_continued_and_deleted(path):
    def play(*commands):
        command = [sys.executable, GAME, path]
        done = subprocess.run(command, input="\n".join(commands), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines(), done.stderr

    def selections(world, model, rules, session_id):
        return f"Selections({world=}, character='witch', {model=}, {rules=}, {session_id=})"

    lines, errors = play(
        "world moor", "character witch", "rule grim", "new", "model large", "say Hello", "games"
    )
    id = lines[-1].split()[0]
    assert (lines[-1], errors) == (f"{id}  witch in moor", "")

    lines, errors = play("show", "world dune", "model tiny", f"continue {id}", "say Again")
    assert lines[0] == selections("moor", "large", ["grim"], None)
    assert lines[3] == selections("moor", "large", ["grim"], id)
    assert (lines[4:], errors) == (["witch: Hello", "witch: Again"], "")

    lines, errors = play(f"continue {id}", f"delete {id}", "games", f"continue {id}")
    assert lines[1:] == [selections("moor", "large", ["grim"], None), "No saved games."]
    assert "no session" in errors
