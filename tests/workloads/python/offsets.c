// Prints where the installed headers of CPython put the fields that ringtap reads.
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>

#if PY_MINOR_VERSION == 10
typedef PyFrameObject Frame;
#elif PY_MINOR_VERSION < 14
#include <internal/pycore_frame.h>
typedef _PyInterpreterFrame Frame;
#else
#include <internal/pycore_interpframe_structs.h>
typedef _PyInterpreterFrame Frame;
#endif

#define FIELD(name, type, field) printf("%s %zu\n", #name, offsetof(type, field))

int main(void) {
  FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
  FIELD(interpreter_next, PyInterpreterState, next);
  FIELD(thread_next, PyThreadState, next);
  FIELD(thread_id, PyThreadState, thread_id);
  FIELD(code_first_line, PyCodeObject, co_firstlineno);
  FIELD(code_file, PyCodeObject, co_filename);
  FIELD(code_name, PyCodeObject, co_name);
  FIELD(code_lines, PyCodeObject, co_linetable);
  printf("ascii_text %zu\n", sizeof(PyASCIIObject));
  printf("other_text %zu\n", sizeof(PyCompactUnicodeObject));

#if PY_MINOR_VERSION == 10
  FIELD(interpreter_threads, PyInterpreterState, tstate_head);
  FIELD(thread_frame, PyThreadState, frame);
  FIELD(thread_cframe, PyThreadState, cframe);
  FIELD(cframe_previous, CFrame, previous);
  FIELD(frame_previous, Frame, f_back);
  FIELD(frame_instruction, Frame, f_lasti);
#else
  FIELD(interpreter_threads, PyInterpreterState, threads.head);
  FIELD(frame_previous, Frame, previous);
  FIELD(code_qualified_name, PyCodeObject, co_qualname);
  FIELD(code_first_traceable, PyCodeObject, _co_firsttraceable);
  FIELD(code_bytecode, PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
  FIELD(thread_cframe, PyThreadState, cframe);
  FIELD(cframe_frame, _PyCFrame, current_frame);
  FIELD(cframe_previous, _PyCFrame, previous);
  FIELD(frame_instruction, Frame, prev_instr);
#endif
#if PY_MINOR_VERSION >= 12
  FIELD(frame_owner, Frame, owner);
  FIELD(code_version, PyCodeObject, co_version);
#endif
#if PY_MINOR_VERSION >= 13
  FIELD(thread_frame, PyThreadState, current_frame);
  FIELD(frame_code, Frame, f_executable);
  FIELD(frame_instruction, Frame, instr_ptr);
#else
  FIELD(frame_code, Frame, f_code);
#endif

  // What all versions have in common.
  _Static_assert(offsetof(PyASCIIObject, length) == 16 && offsetof(PyBytesObject, ob_base.ob_size) == 16, "");
  _Static_assert(offsetof(PyASCIIObject, hash) == 24 && offsetof(PyASCIIObject, state) == 32, "");
  _Static_assert(offsetof(PyBytesObject, ob_sval) == 32, "");
  PyASCIIObject text = {.state = {.kind = 1, .compact = 1, .ascii = 1}};
  return *(unsigned char *)&text.state != (1 << 2 | 1 << 5 | 1 << 6);
}
