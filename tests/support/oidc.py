"""`oidc-provider-mock` on loopback, and an API process that trusts it."""

import secrets
from contextlib import contextmanager

import flask
import httpx
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from oidc_provider_mock import run_server_in_thread

from loopplan.cli.stack.daemon import free_port


class Provider:
    def __init__(self, server):
        self.url = f"http://localhost:{server.server_port}"
        self.http = httpx.Client(base_url=self.url, verify=False)
        self._challenges = set()
        server.app.before_request(self._require_pkce)

    def _require_pkce(self):
        """The provider knows nothing of PKCE by itself."""
        if flask.request.args.get("code_challenge_method") == "S256":
            self._challenges.add(flask.request.args["code_challenge"])
        proof = create_s256_code_challenge(flask.request.form.get("code_verifier", ""))
        if flask.request.path == "/oauth2/token" and proof not in self._challenges:
            return {"error": "invalid_grant"}, 400
        return None

    def account(self, email, subject=None, **claims):
        """Create or change an account, and give its subject. Its claims also override those of its ID tokens."""
        subject = subject or secrets.token_hex(8)
        self.http.put(f"/users/{subject}", json={"email": email, "email_verified": True} | claims).raise_for_status()
        return subject

    def start_api(self, deployment, **settings):
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        client = self.http.post("/oauth2/clients", json={"redirect_uris": [f"{url}/sign-in/oidc/callback"]}).json()
        env = {
            "LOOPPLAN_PUBLIC_URL": url,
            # The provider must be reachable although tenants may reach no private network.
            "LOOPPLAN_ALLOWED_NETWORKS": "",
            "LOOPPLAN_OIDC_ISSUER": self.url,
            "LOOPPLAN_OIDC_CLIENT_ID": client["client_id"],
            "LOOPPLAN_OIDC_CLIENT_SECRET": client["client_secret"],
        }
        return deployment.start_api(port, env | settings)


@contextmanager
def oidc_provider():
    with run_server_in_thread(require_client_registration=True, require_nonce=True) as server:
        yield Provider(server)
