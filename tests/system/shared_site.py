"""The site that the tests share, with accounts that one process creates in advance."""

from tests.system.sites import PASSWORD, Account, Site

#: Metacharacters of URLs and globs, which no code may interpret in a data directory's path.
DIRECTORY_NAME = "a ?b#c%41;d[é]*&mode=memory"
ACCOUNT_COUNTS = {"researcher": 16, "clinician": 3, "admin": 1}
CREATE_ACCOUNTS_SCRIPT = f"""
from django.contrib.auth.hashers import make_password
from webapp.accounts.models import User
from webapp.api.services import issue_token
password_hash = make_password({PASSWORD!r})
for role, count in {ACCOUNT_COUNTS!r}.items():
    for index in range(count):
        name = f"shared-{{role}}-{{index}}"
        user = User.objects.create(username=name, role=role, password=password_hash)
        print(role, name, issue_token(user, "test"))
"""


class SharedSite(Site):
    """A site whose ``add_user`` starts a process only once ``ACCOUNT_COUNTS`` is exhausted."""

    def __init__(self, parent_directory):
        # Otherwise the workers would exit between tests, and import their libraries again.
        super().__init__(parent_directory / DIRECTORY_NAME, PATCHLENS_WORKER_IDLE_SECONDS="3600")
        self.unused_accounts = {role: [] for role in ACCOUNT_COUNTS}

    def create_accounts(self):
        output = self.run_command("shell", "--no-imports", "--command", CREATE_ACCOUNTS_SCRIPT)
        for role, name, token in map(str.split, output.splitlines()):
            self.unused_accounts[role].append(Account(name, PASSWORD, token))

    def add_user(self, role):
        accounts = self.unused_accounts[role]
        return accounts.pop() if accounts else super().add_user(role)
