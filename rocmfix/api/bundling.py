"""`bundle`, and `check` on a bundle."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from rocmfix.api.request import Request
from rocmfix.api.session import Session
from rocmfix.api.settings import Settings
from rocmfix.findings import Report


@dataclass(frozen=True, kw_only=True)
class BundleOptions:
    force: bool = False
    anonymize: bool = False
    include_model: bool = False
    include_values: bool = False


def run_bundle(session: Session, request: Request, output: Path, options: BundleOptions) -> Report:
    raise NotImplementedError


def replay(path: Path, settings: Settings) -> Report:
    raise NotImplementedError
