"""`hushql init HOME FILE...`: draft a policy, make the dataset, and say what to do next."""

import os
import re
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from chunks.drafting import Draft, draft_policy
from chunks.reading import expand
from chunks.reading.table_names import table_of
from chunks.sources.buckets import Mirror
from chunks.sources.databases import DatabaseTable
from chunks.store.home import POLICY, Home, check_vacant, utc_now
from gateway.text.commands import shell_path, shell_word
from gateway.text.progress import progress_line
from gateway.text.tables import tell
from policy.errors import BadInput
from rewriter.rollups import RARE_VALUES, policy_facts, private_dimensions

_LISTED_FILES = 20


def init_with_draft(
    home: Path, sources: Sequence[str], units: Sequence[str], times: Sequence[str], public: Sequence[str]
) -> None:
    if home.is_dir():
        check_vacant(home, "")  # Before the files are read, which may take minutes.
    # Rows may spill, so scratch goes on the volume that the owner chose for them.
    nearest = next(folder for folder in (home.resolve(), *home.resolve().parents) if folder.is_dir())
    with (
        tempfile.TemporaryDirectory(dir=nearest, prefix=".hushql-") as scratch,
        progress_line("Reading") as progress,
        (mirror := Mirror(Path(scratch))).naming_urls(),
    ):
        draft = draft_policy(
            sources,
            units=units,
            times=times,
            public=public,
            scratch=Path(scratch),
            mirror=mirror,
            today=utc_now().date(),
            progress=progress,
        )
        next_steps = _next_steps(shell_path(home), draft)
    made = Home.create(home, draft.text)
    summary = [*(f"  {line}" for line in draft.summary), *(f"Warning: {line}" for line in draft.warnings)]
    tell(mirror.as_urls("\n".join([f"Drafted {home / POLICY}", *summary])))
    warn_of_rare_values(made)
    tell(mirror.as_urls("\n".join(next_steps)))


def warn_of_rare_values(home: Home) -> None:
    if private := private_dimensions(policy_facts(home.policy)):
        tell(f"A seal loses {RARE_VALUES.format(', '.join(private))}.")


def _sources(table: str, found: Sequence[Path | DatabaseTable], tables: Collection[str]) -> list[str]:
    """The arguments that give `ingest` these files. Many go as a pattern, to keep the command short."""
    if not (paths := [each for each in found if isinstance(each, Path)]):
        return [shell_word(f"{table}={each}") for each in found]
    if len(paths) > _LISTED_FILES:
        with suppress(ValueError, BadInput):
            folder = os.path.commonpath(paths) or "."
            stem = re.split(r"\d", paths[0].name)[0]
            for pattern in (folder, os.path.join(folder, f"{stem}*{paths[0].suffix}")):
                if set(expand(pattern)) == set(paths):
                    return [shell_word(f"{table}={pattern}")]
    return [
        shell_path(path) if table_of(path, tables) == table else f"{table}={shell_path(path)}"
        for path in paths
    ]


def _next_steps(home: str, draft: Draft) -> list[str]:
    files = " ".join(
        word for table, paths in draft.files.items() for word in _sources(table, paths, draft.files)
    )
    query = shell_word(draft.query) if re.search(r'["$`\\!]', draft.query) else f'"{draft.query}"'
    return [
        "Ingest keeps only the rollups, for good. Read the draft first; with --dry-run, ingest shows what",
        f"would be lost. After an edit, run `hushql policy apply {home}`. Next:",
        f"  hushql ingest {home} {files}",
        f"  hushql query {home} {query}",
    ]
