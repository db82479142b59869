// What most of the compilers' files include, and some forget to. It is compiled once.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <iomanip>
#include <limits>
#include <numeric>
#include <optional>
#include <sstream>
#include "optimizing/nodes.h"
#include "optimizing/code_generator.h"
#include "art_method-inl.h"
#include "art_field-inl.h"
#include "class_linker-inl.h"
#include "mirror/class-inl.h"
#include "scoped_thread_state_change-inl.h"
#include "driver/compiler_options.h"
