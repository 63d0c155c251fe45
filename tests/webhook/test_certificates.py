from datetime import timedelta

from cryptography import x509

from verbena.webhook.certificates import bundled, make


def identity(days=1):
    return make(frozenset(["a.b.svc"]), timedelta(days))


def test_the_bundle_drops_expired_and_surplus_certificates_but_not_a_live_replicas():
    expired, live = identity(-0.01), identity()
    bundle = bundled(bundled(b"junk", [expired]), [live])
    assert x509.load_pem_x509_certificates(bundle) == [live.certificate]
    assert bundled(bundle, [live]) is None
    for _ in range(40):
        bundle = bundled(bundle, [identity()])
        bundle = bundled(bundle, [live]) or bundle
    listed = x509.load_pem_x509_certificates(bundle)
    assert len(listed) == 32 and live.certificate in listed
