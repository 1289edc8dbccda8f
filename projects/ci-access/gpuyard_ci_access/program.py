"""Everything that the project declares."""

from gpuyard.stack import Stack
from gpuyard_ci_access.settings import Cloud, Settings


class Program:
    def __init__(self, stack: Stack[Settings]) -> None:
        self.stack, access = stack, stack.settings.access(stack)
        state_in = stack.settings.state_cloud(stack.environment)
        # Each cloud's SDK is imported only where the environment uses that cloud.
        if stack.environment.aws:
            from gpuyard_ci_access.aws_roles import CiRoles
            from gpuyard_ci_access.aws_state import AwsState

            if access.repository:
                self.roles = CiRoles(stack, "ci", access)
            if state_in is Cloud.AWS:
                self.aws_state = AwsState(stack, "state", access)
        if stack.environment.gcp:
            from gpuyard_ci_access.gcp_accounts import GoogleAccounts
            from gpuyard_ci_access.gcp_state import GoogleState

            accounts = None
            if access.repository:
                self.accounts = accounts = GoogleAccounts(stack, "ci")
                access = access.model_copy(update={"workload_identity_provider": accounts.provider.name})
            if state_in is Cloud.GCP:
                self.gcp_state = GoogleState(stack, "state", access, accounts)
                access = access.model_copy(update={"secrets_provider": self.gcp_state.secrets_provider})
        stack.export(access)
