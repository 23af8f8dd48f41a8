"""A private CA, with a certificate for a loopback server and one for a client."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.rigs.prometheus import Prometheus


class Authority:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.ca_file, _ = self._issue("ca", x509.BasicConstraints(True, None), self._key)
        loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        self.server_file, self.server_key_file = self._issue("server", loopback)
        self.client_file, self.client_key_file = self._issue("client", loopback)

    def prometheus(self):
        """A real Prometheus that demands the client's certificate."""
        tls = {
            "cert_file": str(self.server_file),
            "key_file": str(self.server_key_file),
            "client_auth_type": "RequireAndVerifyClientCert",
            "client_ca_file": str(self.ca_file),
        }
        server = Prometheus(self.folder, web_config={"tls_server_config": tls})
        server.url = server.url.replace("http:", "https:")
        server.session.verify = str(self.ca_file)
        server.session.cert = str(self.client_file), str(self.client_key_file)
        return server

    def _issue(self, name, extension, key=None):
        key, now = key or ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=ca"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(extension, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        paths = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        paths[0].write_bytes(certificate.public_bytes(Encoding.PEM))
        paths[1].write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return paths
