"""Checks that an image in the environment's own registry names a repository that exists."""

from collections.abc import Iterator, Mapping

from gpuyard.errors import suggestion


def repository_problems(image: str, start: str, repositories: Mapping[str, str]) -> Iterator[str]:
    """Refuses an image that isn't in one of `repositories`, whose URLs all begin with `start`."""
    if not image.startswith(start):
        return
    address = start + image.removeprefix(start).partition("@")[0].partition(":")[0]
    # An ECR repository is one image. Artifact Registry's holds many.
    holds_many = ".pkg.dev/" in start
    url = start + address.removeprefix(start).partition("/")[0] if holds_many else address
    name = url.removeprefix(start)
    if url not in repositories.values():
        fix = f'Add "{name}" to `repositories` in artifacts.'
        yield " ".join(filter(None, (f"The repository {url} isn't declared.", suggestion(name, repositories), fix)))
    elif holds_many and url == address:
        yield f"{url} is a repository, which holds images by name. Write {url}/<image>:<tag>."
