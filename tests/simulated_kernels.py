"""Runs a GPU kernel's own LLVM IR on the CPU, one block after another.

A kernel that has barriers or shuffles becomes a coroutine, which stops at each of them until the block's other threads
have got there. The threads of odd blocks run backwards, so that a result which needs one order is likely to show.
"""

import ctypes
import re

from llvmlite import binding

from taut.codegen.machine_code import LLVM_LOCK, _llvm
from taut.codegen.target import host

TAG = 1 << 60  # in every address on the device, so that neither side can read the other's memory

_RUN = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32)
_MEETING = re.compile(r"(?:(\S+) = )?call \w+ @llvm\.nvvm\.(barrier0|shfl\.sync\.bfly\.i32)\((.*)\)")
_COMMON = f"""
@thread = internal global i32 0
@block = internal global i32 0
@stops = internal global [1024 x i32] zeroinitializer
@handles = internal global [1024 x ptr] zeroinitializer
@offered = internal global [1024 x i32] zeroinitializer
@received = internal global [1024 x i32] zeroinitializer
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
define internal i32 @tid() {{
  %value = load volatile i32, ptr @thread
  ret i32 %value
}}
define internal i32 @ctaid() {{
  %value = load volatile i32, ptr @block
  ret i32 %value
}}
define internal ptr addrspace(1) @device(i64 %address) {{
  %plain = xor i64 %address, {TAG}
  %pointer = inttoptr i64 %plain to ptr addrspace(1)
  ret ptr addrspace(1) %pointer
}}
define internal void @arrive(i32 %stop, i32 %value) {{
  %own = call i32 @tid()
  %at = getelementptr i32, ptr @stops, i32 %own
  store i32 %stop, ptr %at
  %place = getelementptr i32, ptr @offered, i32 %own
  store i32 %value, ptr %place
  ret void
}}
define internal i32 @partner(i32 %distance) {{
  %own = call i32 @tid()
  %other = xor i32 %own, %distance
  %place = getelementptr i32, ptr @received, i32 %other
  %value = load i32, ptr %place
  ret i32 %value
}}
; It gives 1 if the threads of a block stop in different places, where a GPU would hang.
define i32 @run(ptr %parameter, i32 %blocks, i32 %threads) {{
entry:
  br label %blocks.head
blocks.head:
  %b = phi i32 [0, %entry], [%b.next, %blocks.tail]
  store i32 %b, ptr @block
  %backwards = trunc i32 %b to i1
  %last = sub i32 %threads, 1
  br label %round
round:
  %is.first = phi i1 [true, %blocks.head], [false, %again]
  br label %threads.head
threads.head:
  %k = phi i32 [0, %round], [%k.next, %agrees]
  %mirrored = sub i32 %last, %k
  %t = select i1 %backwards, i32 %mirrored, i32 %k
  store i32 %t, ptr @thread
  %handle = getelementptr ptr, ptr @handles, i32 %t
  call void @arrive(i32 0, i32 0)
  br i1 %is.first, label %start, label %resume
start:
  %started = call ptr @kernel(ptr %parameter)
  store ptr %started, ptr %handle
  br label %stopped
resume:
  %waiting = load ptr, ptr %handle
  call void @llvm.coro.resume(ptr %waiting)
  br label %stopped
stopped:
  %leader = select i1 %backwards, i32 %last, i32 0
  %leaders = getelementptr i32, ptr @stops, i32 %leader
  %expected = load i32, ptr %leaders
  %own = getelementptr i32, ptr @stops, i32 %t
  %found = load i32, ptr %own
  %is.same = icmp eq i32 %expected, %found
  br i1 %is.same, label %agrees, label %hangs
agrees:
  %k.next = add i32 %k, 1
  %more.threads = icmp ult i32 %k.next, %threads
  br i1 %more.threads, label %threads.head, label %met
met:
  %has.ended = icmp eq i32 %found, 0
  br i1 %has.ended, label %blocks.tail, label %again
again:
  %bytes = shl i32 %threads, 2
  call void @llvm.memcpy.p0.p0.i32(ptr @received, ptr @offered, i32 %bytes, i1 false)
  br label %round
blocks.tail:
  %b.next = add i32 %b, 1
  %more.blocks = icmp ult i32 %b.next, %blocks
  br i1 %more.blocks, label %blocks.head, label %done
done:
  ret i32 0
hangs:
  ret i32 1
}}
"""
_BEGIN = """
%sim.id = call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)
%sim.size = call i64 @llvm.coro.size.i64()
%sim.most = or i64 %sim.size, 255
%sim.bytes = add i64 %sim.most, 1
%sim.frame = call ptr @aligned_alloc(i64 256, i64 %sim.bytes)
%sim.handle = call ptr @llvm.coro.begin(token %sim.id, ptr %sim.frame)
"""
_END = """
sim.end:
%sim.memory = call ptr @llvm.coro.free(token %sim.id, ptr %sim.handle)
call void @free(ptr %sim.memory)
br label %sim.pause
sim.pause:
call void @llvm.coro.end(ptr %sim.handle, i1 false, token none)
ret ptr %sim.handle
"""


def _as_coroutine(lines):
    """A meeting ends its basic block, so the phi nodes that follow must name the block's last part."""
    written, last_parts, label = [], {}, "entry"
    for line in lines:
        label = line[:-1] if line.endswith(":") else label
        if (meeting := _MEETING.fullmatch(line)) is None:
            written.append("br label %sim.end" if line == "ret void" else line)
            continue
        result, stop = meeting[1], len(written)
        _, value, distance, _ = meeting[3].split(", ") if result else ["i32 0"] * 4
        last_parts[label] = f"sim.{stop}"
        written += [
            f"call void @arrive(i32 {stop}, {value})",
            f"%sim.way{stop} = call i8 @llvm.coro.suspend(token none, i1 false)",
            f"switch i8 %sim.way{stop}, label %sim.pause [i8 0, label %sim.{stop} i8 1, label %sim.end]",
            f"sim.{stop}:",
            f"{result} = call i32 @partner({distance})" if result else "",
        ]
    return re.sub(r", %(\w+)\]", lambda found: f", %{last_parts.get(found[1], found[1])}]", "\n".join(written))


def _for_the_host(text):
    header = re.search(r"define ptx_kernel void @kernel\((\[\d+ x i64\]) %p0\).*\{\nentry:\n", text)
    end = text.index("\n}", header.end())
    lines, first = text[header.end() : end].splitlines(), f"%p0 = load {header[1]}, ptr %parameter"
    if meets := any(map(_MEETING.fullmatch, lines)):
        body = f"presplitcoroutine {{\nentry:{_BEGIN}{first}\n{_as_coroutine(lines)}{_END}"
    else:
        body = f"{{\nentry:\n{first}\n" + "\n".join(lines).replace("ret void", "ret ptr null")
    text = f"{text[: header.start()]}define internal ptr @kernel(ptr %parameter) {body}{text[end:]}"
    text = re.sub(r"(?m)^(target triple|declare \w+ @llvm\.nvvm|!nvvm\.annotations|!\d+ = !\{ptr @kernel).*", "", text)
    text = re.sub(r"@llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x", r"@\1", text)
    text = re.sub(r"inttoptr (i64 \S+) to ptr addrspace\(1\)", r"call ptr addrspace(1) @device(\1)", text)
    return text + (_COMMON if meets else _COMMON.replace("call void @llvm.coro.resume(ptr %waiting)", "")), meets


class Kernel:
    def __init__(self, text):
        self.most_threads = int(re.search(r'"maxntidx", i32 (\d+)', text)[1])
        text, meets = _for_the_host(text)
        with LLVM_LOCK:
            backend = _llvm().Target.from_triple(host().triple)
            machine = backend.create_target_machine(host().cpu, host().feature_text, 0, jit=True)
            module = binding.parse_assembly(text)
            module.triple, module.data_layout = host().triple, str(machine.target_data)
            module.verify()
            if meets:  # the passes of level 0 only split coroutines
                builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=0))
                builder.getModulePassManager().run(module, builder)
            self._engine = binding.create_mcjit_compiler(module, machine)
            self._engine.finalize_object()
            self._run = _RUN(self._engine.get_function_address("run"))

    def launch(self, parameter, blocks, threads):
        assert 0 < blocks < 2**31 and 0 < threads <= self.most_threads
        assert not self._run(parameter, blocks, threads), "the threads of a block do not meet"
