"""Self-signed certificates for 127.0.0.1."""

import subprocess


def issue(folder):
    """Returns the certificate's file and the key's."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
    files = "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return cert, key
