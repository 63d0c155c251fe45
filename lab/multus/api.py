"""Requests to the API server. http.client would take longer to import than they take."""

import binascii
import json
import socket
import ssl

from . import Failure, Json


class Api:
    """`kubeconfig` is a file in JSON, with one cluster and one user who has a token."""

    def __init__(self, kubeconfig: str) -> None:
        with open(kubeconfig) as file:
            config = json.load(file)
        cluster = config["clusters"][0]["cluster"]
        self._token = config["users"][0]["user"]["token"]
        self._host, _, self._port = cluster["server"].removeprefix("https://").partition(":")
        authority = binascii.a2b_base64(cluster["certificate-authority-data"]).decode()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(cadata=authority)

    def pod(self, namespace: str, name: str) -> Json:
        return self._request("GET", f"/api/v1/namespaces/{namespace}/pods/{name}")

    def definition(self, namespace: str, name: str) -> Json:
        folder = f"/apis/k8s.cni.cncf.io/v1/namespaces/{namespace}"
        return self._request("GET", f"{folder}/network-attachment-definitions/{name}")

    def annotate(self, pod: Json, key: str, value: str) -> None:
        path = "/api/v1/namespaces/{namespace}/pods/{name}/status".format(**pod["metadata"])
        self._request("PATCH", path, json.dumps({"metadata": {"annotations": {key: value}}}))

    def _request(self, method: str, path: str, body: str = "") -> Json:
        # In HTTP 1.0 the reply is never chunked.
        request = (
            f"{method} {path} HTTP/1.0\r\n"
            f"Authorization: Bearer {self._token}\r\n"
            "Content-Type: application/merge-patch+json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        )
        plain = socket.create_connection((self._host, int(self._port)), timeout=60)
        with self._tls.wrap_socket(plain, server_hostname=self._host) as connection:
            connection.sendall(request.encode())
            reply = b"".join(iter(lambda: connection.recv(65536), b""))
        head, _, content = reply.partition(b"\r\n\r\n")
        if head.split()[1:2] != [b"200"]:
            raise Failure(f"{method} {path}: {content.decode()}")
        found: Json = json.loads(content)
        return found
