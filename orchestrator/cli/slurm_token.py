"""For clusters/slurm.sbatch: prints a new token, or refuses a Ray that would ignore it."""

import secrets
import sys

from orchestrator.cli import status
from orchestrator.launch.target import check_ray_has_tokens
from orchestrator.util.errors import InputError


def main() -> None:
    try:
        check_ray_has_tokens()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(status.BAD_INPUT)
    print(secrets.token_hex(32))


if __name__ == "__main__":
    main()
