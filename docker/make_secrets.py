"""Write random secrets for the Compose file under the folder that is given. Those that exist stay."""

import secrets
import sys
from pathlib import Path


def keep_or_write(path: Path, text: str, mode: int) -> str:
    if not path.exists():
        draft = path.with_suffix(".draft")
        draft.touch(mode)
        draft.write_text(text + "\n")
        draft.replace(path)
    return path.read_text().strip()


def main(root: Path) -> None:
    for role in ("admin", "worker"):
        keep_or_write(root / role / "token", f"tw_{secrets.token_urlsafe(32)}", 0o600)
    # PostgreSQL's container runs as another user. Its client refuses a password file that others can read.
    password = keep_or_write(root / "database" / "password", secrets.token_hex(24), 0o644)
    keep_or_write(root / "database" / "pgpass", f"*:*:*:*:{password}", 0o600)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
