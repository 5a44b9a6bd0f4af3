"""Every route, requested by everyone. A new route fails here until permission_rules.py has it."""

import itertools
from collections import Counter

from django.db import connection

from tests.web.permission_rules import ANYONE, EXPECTED, READERS, TEAM, TEAM_DEVICE, TEAM_EXPECTED
from tests.web.route_scenario import (
    SENTINEL,
    TEAM_SENTINEL,
    list_http_methods,
    list_routes,
    scenario,  # noqa: F401
)

#: The rules do not depend on the database. These actors run the queries of every route and role.
POSTGRESQL_ACTORS = {"admin", "owner", "teammate", "team_device"}


def is_refusal(response):
    to_sign_in = response.get("Location", "").startswith("/accounts/sign-in/?next=")
    return to_sign_in or response.status_code in (401, 403, 404, 405)


def test_every_route_has_a_rule():
    assert Counter(name for name, _ in list_routes()) == Counter(list(EXPECTED))
    case_routes = {name for name, (_, subject) in EXPECTED.items() if subject in ("case", "batch")}
    assert TEAM_EXPECTED.keys() == case_routes


def test_every_route_admits_exactly_those_whom_its_rule_names(scenario):  # noqa: F811
    actors = ANYONE if connection.vendor == "sqlite" else POSTGRESQL_ACTORS
    failures = []
    parameters = dict(list_routes())
    for name, (expected, subject) in [*EXPECTED.items(), *TEAM_EXPECTED.items()]:
        url = scenario.build_url(name, parameters[name], subject)
        methods, allowed = list_http_methods(name), set()
        for actor, method in itertools.product(actors, methods):
            response = scenario.send_request(actor, method, name, url)
            if response.status_code == 500:
                failures.append(f"{method} {url} fails for {actor}: {response.exc_info}")
            if not is_refusal(response):
                allowed.add(actor)
            content = response.getvalue()
            if actor not in TEAM | TEAM_DEVICE and TEAM_SENTINEL.encode() in content:
                failures.append(f"{method} {url} shows the team's cases to {actor}")
            if actor not in READERS and SENTINEL.encode() in content:
                failures.append(f"{method} {url} shows the owner's objects to {actor}")
        if allowed != expected & actors:
            failures.append(f"{url} ({subject}) admits {sorted(allowed)}, not {sorted(expected)}")
    assert not failures, "\n".join(failures)
