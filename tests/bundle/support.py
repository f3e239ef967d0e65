from pydantic import BaseModel

from colorfast.bundle.draft import Draft


class Spec(BaseModel):
    size: int = 1


def write(out, content=b"weights", reads=()):
    draft = Draft(out, {"content": content.hex()}, reads)
    (draft.folder / "data").write_bytes(content)
    draft.seal("classifier", Spec(), {})
    return draft.publish()
