from harness.launch.devices import visible_gpus


def test_without_cuda_visible_devices_the_driver_lists_the_gpus(tmp_path):
    assert visible_gpus({"PATH": str(tmp_path)}) == []
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho GPU-aa\necho GPU-bb\n")
    program.chmod(0o755)
    assert visible_gpus({"PATH": str(tmp_path)}) == ["GPU-aa", "GPU-bb"]
