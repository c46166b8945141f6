"""Which certificates an agent trusts, and what to do about one that it does not."""

import ssl

from fedreplay.errors import FedreplayError

# OpenSSL's X509_V_ERR codes.
OUT_OF_DATE = (9, 10)
UNKNOWN_ISSUER = (2, 7, 18, 19, 20, 21)
WRONG_NAME = (62, 64)


def verifying_context(ca_file: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError as error:
        raise FedreplayError(f"agents.ca_file={ca_file} holds no certificate in PEM") from error
    if ca_file:
        # Since Python 3.13 a CA must list its key usage, which `openssl req -x509` leaves out. The
        # user vouches for this one. The signature, the name and the dates are still checked.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def distrust(error: ssl.SSLCertVerificationError, domain: str, ca_file: str | None) -> str:
    if error.verify_code in WRONG_NAME:
        advice = f"give the server one with subjectAltName=DNS:{domain}"
    elif error.verify_code in OUT_OF_DATE:
        advice = "renew it or its CA, or correct this machine's clock"
    elif error.verify_code not in UNKNOWN_ISSUER:
        advice = "make it and its CA again, as docs/hosts.md shows"
    elif ca_file:
        advice = f"agents.ca_file={ca_file} did not sign it; name the CA that did"
    else:
        advice = "for a CA of your own, set agents.ca_file"
    return f"the certificate of {domain} is not trusted ({error.verify_message}); {advice}"
