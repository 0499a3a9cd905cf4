"""Save what the name service says of users and groups, since a replay does not ask it."""

from __future__ import annotations

from fluxsched_py.broker import name_service
from fluxsched_py.broker.name_service import GROUP, USER
from fluxsched_py.cli.text.output import group_name, user_name
from fluxsched_py.values import Json


def groups_of(uid: int) -> list[str]:
    """The Unix groups that a user is in today."""
    return sorted(map(group_name, name_service.person(uid).gids))


def with_usual_names(quotas: Json) -> Json:
    """The config's quotas, with each user and group called as the jobs' entries call them."""
    return {name: {**quota, **_usual_lists(quota)} for name, quota in quotas.items()}


def _usual_lists(quota: Json) -> Json:
    kinds = {"users": USER, "groups": GROUP}
    return {
        key: [_usual(kinds[key], str(it)) for it in quota[key]] for key in kinds if key in quota
    }


def _usual(kind: str, name: str) -> str:
    number = int(name) if name_service.is_id(name) else name_service.ids([(kind, name)])[kind, name]
    return name if number is None else (user_name if kind == USER else group_name)(number)
