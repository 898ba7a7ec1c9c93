import os
import platform
import random
from functools import cache
from pathlib import Path

# Tests run side by side, one a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# AVX-512 kernels round differently, so without this a seed would give another training run on such processors.
if platform.machine() == "x86_64":
    os.environ.setdefault("OPENBLAS_CORETYPE", "Haswell")
    os.environ.setdefault("ATEN_CPU_CAPABILITY", "avx2")
    os.environ.setdefault("MKL_ENABLE_INSTRUCTIONS", "AVX2")
    os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")
    os.environ.setdefault("NPY_DISABLE_CPU_FEATURES", "X86_V4 AVX512_ICL AVX512_SPR")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import pytest
from hypothesis import settings
from stable_baselines3.common.utils import set_random_seed

from sb3_maxent import MaxEntIRL, record_demonstrations
from sb3_maxent.scripted import balance, pump, swing_up

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
CONTROLLERS = {"Pendulum-v1": swing_up, "CartPole-v1": balance, "Acrobot-v1": pump}


@pytest.fixture(autouse=True)
def seed_entropy_sources(monkeypatch):
    """A test repeats even where it passes no seed. Gymnasium's and our generators get their entropy from NumPy."""
    monkeypatch.setattr("numpy.random.bit_generator.randbits", random.Random(0).getrandbits)
    set_random_seed(0)


@pytest.fixture(scope="session")
def demos_of():
    return cache(lambda env_id: record_demonstrations(CONTROLLERS[env_id], env_id, seed=0))


@pytest.fixture(scope="session")
def pendulum_demos(demos_of):
    return demos_of("Pendulum-v1")


@pytest.fixture(scope="session")
def pendulum_irl(pendulum_demos):
    return MaxEntIRL("Pendulum-v1", pendulum_demos, seed=0, feature_names=["cos", "sin", "speed"]).learn(6000)


@pytest.fixture(scope="session")
def public_sample():
    def find(name):
        path = Path(__file__).parents[2] / "shared" / "formats" / name
        if not path.exists():
            pytest.skip(f"the public sample {name} is not beside this checkout")
        return path

    return find
