"""What to do about a 403. Missing rights are one cause of several, and the reply's text says which."""

import re

_ADVICE = (
    (
        r"InvalidObjectState",
        "The object is archived. Restore it, and keep the lifecycle rules that archive off this folder.",
    ),
    (
        r"\bKMS\b",
        "The bucket encrypts with a KMS key. Check that the key is enabled, and have its use granted: "
        "kms:Decrypt and kms:GenerateDataKey on AWS, and on Google Cloud the role "
        "roles/cloudkms.cryptoKeyEncrypterDecrypter for the project's storage service agent.",
    ),
    (
        r"scope\(s\)|authentication scopes|Insufficient Permission",
        "The VM's access scopes do not allow this, whatever the roles. Give it the scope storage-rw or "
        "cloud-platform, or use other credentials.",
    ),
    (
        r"billing account|AllAccessDisabled|AccountProblem",
        "The account that owns the bucket is suspended, or its billing is off. Ask its owner.",
    ),
    (
        r"retention|\bhold\b|object lock|\bWORM\b",
        "A retention rule or a hold keeps objects from being replaced or deleted. Build in another bucket.",
    ),
    (
        r"explicit deny|service control policy|VPC endpoint|vpcServiceControls|organization's policy",
        "A policy of the bucket, the network or the organisation forbids this, so more rights will not "
        "help. Ask its administrator.",
    ),
)


def advice_on(reply: str) -> str:
    """Empty if the reply points to nothing but missing rights."""
    # A bucket, an object or an account may have any of these words in its name.
    words = re.sub(r"\S*[/@]\S*", "", reply)
    return next((advice for sign, advice in _ADVICE if re.search(sign, words, re.IGNORECASE)), "")
