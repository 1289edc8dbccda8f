"""Recognises files that look like credentials, by their names or their content."""

import re

NAMES = re.compile(
    r"(^|/)(\.aws|\.ssh|\.kube|\.gnupg|\.azure|\.config/gcloud)/|(^|/)("
    r"\.env(\.(?!example$|sample$|template$|dist$)[^/]+)?|[^/]+\.env|\.envrc|[._]netrc|\.pypirc|\.npmrc|\.pgpass|\.s3cfg"
    r"|\.boto|\.git-credentials|\.docker/config\.json|\.?huggingface/token|kaggle\.json|kubeconfig"
    r"|\.?(\w+[_-])?(credentials|secrets)(\.(json|ya?ml|toml|ini|csv|txt))?|client_secret[^/]*\.json"
    r"|service[_-]?account[^/]*\.json|id_(rsa|dsa|ecdsa|ed25519)|[^/]+\.(pem|key|p12|pfx|jks|ppk|tfstate))$",
    re.IGNORECASE,
)
# Each starts with fixed bytes, which Python finds far faster than any choice of them.
CONTENTS = {
    "a private key": re.compile(rb"PRIVATE KEY-----(\s|\\n)+[A-Za-z0-9+/:, -]{20}"),
    "an AWS access key": re.compile(rb"AKIA(?<![A-Za-z0-9+/]AKIA)(?![A-Z0-9]{9}EXAMPLE)[A-Z0-9]{16}(?![A-Za-z0-9+/])"),
    "a Hugging Face token": re.compile(rb"hf_(?![xX]{8})[A-Za-z]{34}\b"),
    "a GitHub token": re.compile(rb"ghp_(?![xX]{8})[A-Za-z0-9]{36}\b"),
}
LARGEST_READ = 1 << 20


def suspicion(name: str, content: bytes) -> str | None:
    """Says why the file seems to be a credential, or None if it doesn't."""
    if NAMES.search(name):
        return "is named like a credential"
    if len(content) <= LARGEST_READ:
        return next((f"holds {what}" for what, sign in CONTENTS.items() if sign.search(content)), None)
    return None
