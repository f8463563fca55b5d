import pytest


@pytest.fixture(scope="session")
def checkpoint():
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    model = "sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"
    if isinstance(cached := try_to_load_from_cache(*model), str):
        return cached
    try:
        return hf_hub_download(*model)
    except OSError as error:
        pytest.skip(f"the checkpoint cannot be downloaded: {error}")
