"""Randomness without state: the same seed, stream, row and tick always give the same number."""

import hashlib
import uuid
import zlib

import numpy as np


def uniform(seed: int, stream: str, rows: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Numbers from 0 to 1, of shape (rows, ticks), from the SplitMix64 mixing function."""
    key = np.uint64(zlib.crc32(f"{seed}/{stream}".encode()) << 32)
    bits = (rows.astype(np.uint64)[:, None] + key) * np.uint64(0x9E3779B97F4A7C15)
    bits = bits + ticks.astype(np.int64).astype(np.uint64) * np.uint64(0xD1B54A32D192ED03)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (bits >> np.uint64(11)) * 2.0**-53


def bell(seed: int, stream: str, rows: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Mean 0 and standard deviation 1, and never beyond 2.5, so noise alone is no fault."""
    first = uniform(seed, stream, rows, ticks)
    return (first + first * 65536 % 1 - 1) * 6**0.5


def fixed(seed: int, stream: str, rows: np.ndarray) -> np.ndarray:
    """A column of constants from -1 to 1: how each device differs from its peers."""
    return uniform(seed, stream, rows, np.zeros(1)) * 2 - 1


def stable_uuid(*parts: object) -> str:
    return str(uuid.UUID(bytes=hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()))
