"""The commits that one run's Hub sources are pinned to."""

from sft_assets.core.errors import UserError


class HubCommits:
    """Asks the Hub once for each revision, so that a repository's subsets share one request and one commit."""

    def __init__(self) -> None:
        self._answers: dict[tuple[str, str | None], str | UserError] = {}

    def of(self, repo: str, revision: str | None) -> str:
        from sft_assets.sources.hub import resolve_commit

        if (repo, revision) not in self._answers:
            try:
                self._answers[repo, revision] = resolve_commit(repo, revision)
            except UserError as error:  # or each subset would wait out the retries
                self._answers[repo, revision] = error
        answer = self._answers[repo, revision]
        if isinstance(answer, UserError):
            raise answer
        return answer
