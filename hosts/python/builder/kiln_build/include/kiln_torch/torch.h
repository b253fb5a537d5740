/* All of the host side that needs no header of NVIDIA's. It is precompiled. */
#pragma once

#include "autograd.h"
#include "dispatch.h"
#include "functional.h"
#include "library.h"
#include "utilities.h"
