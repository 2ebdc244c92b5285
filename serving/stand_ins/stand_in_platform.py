"""A vLLM platform without kernels, whose worker is the stand-in."""

from vllm.platforms.interface import Platform, PlatformEnum


class StandInPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"

    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def get_device_name(cls, device_id=0):
        return "cpu"

    @classmethod
    def is_pin_memory_available(cls):
        return False

    @classmethod
    def update_block_size_for_backend(cls, vllm_config):
        pass

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "stand_in_worker.StandInWorker"
