#pragma once

// The whole host API. It needs no CUDA or Python header.

#include "wootz/attention.h"
#include "wootz/block_masked_mm.h"
#include "wootz/conv.h"
#include "wootz/device_code.h"
#include "wootz/error.h"
#include "wootz/expert_layer.h"
#include "wootz/gather_mm.h"
#include "wootz/info.h"
#include "wootz/matmul.h"
#include "wootz/quantized.h"
#include "wootz/scaled_mm.h"
