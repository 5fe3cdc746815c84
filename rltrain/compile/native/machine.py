"""The CPU that code is built for, and the calls of LLVM that build and load it."""

import functools
import weakref
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Machine:
    """A kind of CPU and operating system, in LLVM's names, and the threads that code may use."""

    triple: str
    cpu: str
    features: str  # such as "+avx2,+fma"
    threads: int = 1

    @classmethod
    def host(cls) -> "Machine":
        """This machine, with as many threads as torch may use now."""
        import torch  # only here, since actors load code without it

        _start_llvm()
        features = llvm.get_host_cpu_features().flatten()
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        return cls(triple, cpu, features, torch.get_num_threads())

    @property
    def vector_bytes(self) -> int:
        """The size of a vector register: 64 with AVX-512, 32 with AVX, else 16, as with NEON."""
        return 64 if self._has("avx512f") else 32 if self._has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self._has("avx512f") or self.triple.startswith(("aarch64", "arm64")) else 16

    def assembly(self, source: str) -> str:
        """LLVM's `source` in this CPU's own instructions. It works for any machine."""
        llvm.initialize_all_targets()  # only here, since each one takes memory
        llvm.initialize_all_asmprinters()
        return self._generator().emit_assembly(self._parsed(source, llvm.create_context()))

    def object_file(self, source: str) -> bytes:
        """`source` as machine code, for `load`."""
        return self._generator().emit_object(self._parsed(source, llvm.create_context()))

    def load(self, source: str, object_file: bytes = b"") -> Any:
        """Build `source` into this process. The code lasts as long as the returned engine."""
        context = llvm.create_context()
        engine = llvm.create_mcjit_compiler(self._parsed(source, context), self._generator())
        # The collector frees a cycle in any order, and LLVM crashes if the context goes first.
        weakref.finalize(engine, lambda _: None, context)
        if object_file:
            engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        engine.finalize_object()
        return engine

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def _parsed(self, source: str, context: Any) -> Any:
        module = llvm.parse_assembly(source, context)
        module.verify()  # LLVM would end the process on a fault, and this raises an error
        return module

    def _generator(self) -> Any:
        _start_llvm()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=1, jit=True)


@functools.cache
def _start_llvm() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
