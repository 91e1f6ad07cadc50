//go:build linux && (amd64 || arm64)

package sim

// trait says how the dispatcher treats a symbol.
type trait uint8

const (
	early     trait = 1 << iota // works before cuInit
	immune                      // works after a kernel has crashed
	inContext                   // needs a current context
	spared                      // cleanup depends on it, so a sweep does not fail it
	wide                        // has arguments on the stack
)

type symbol struct {
	run    func(*call)
	traits trait
}

// introduced holds the driver version of each symbol that is newer than 12.0.
var introduced = map[string]int{
	"cuCtxSetFlags": 12010, "cuFuncGetParamInfo": 12040, "cuFuncLoad": 12040,
	"cuCtxCreate_v4": 12050, "cuEventElapsedTime_v2": 12080,
}

var symbols = map[string]symbol{
	"cuInit":                {(*call).init, early},
	"cuDriverGetVersion":    {(*call).driverGetVersion, early},
	"cuDeviceGet":           {(*call).deviceGet, immune},
	"cuDeviceGetCount":      {(*call).deviceGetCount, immune},
	"cuDeviceGetName":       {(*call).deviceGetName, immune},
	"cuDeviceGetUuid_v2":    {(*call).deviceGetUUID, immune},
	"cuDeviceGetPCIBusId":   {(*call).deviceGetPCIBusID, immune},
	"cuDeviceTotalMem_v2":   {(*call).deviceTotalMem, immune},
	"cuDeviceGetAttribute":  {(*call).deviceGetAttribute, immune},
	"cuDeviceCanAccessPeer": {(*call).deviceCanAccessPeer, immune},

	"cuDevicePrimaryCtxRetain":     {(*call).primaryRetain, immune},
	"cuDevicePrimaryCtxRelease_v2": {(*call).primaryRelease, immune | spared},
	"cuDevicePrimaryCtxGetState":   {(*call).primaryGetState, immune},
	"cuCtxCreate_v4":               {(*call).ctxCreate, 0},
	"cuCtxDestroy_v2":              {(*call).ctxDestroy, immune | spared},
	"cuCtxGetCurrent":              {(*call).ctxGetCurrent, immune | spared},
	"cuCtxSetCurrent":              {(*call).ctxSetCurrent, immune | spared},
	"cuCtxPushCurrent_v2":          {(*call).ctxPushCurrent, immune | spared},
	"cuCtxPopCurrent_v2":           {(*call).ctxPopCurrent, immune | spared},
	"cuCtxGetDevice":               {(*call).ctxGetDevice, inContext | immune},
	"cuCtxGetFlags":                {(*call).ctxGetFlags, inContext},
	"cuCtxSetFlags":                {(*call).ctxSetFlags, inContext},
	"cuCtxSynchronize":             {(*call).ctxSynchronize, inContext | spared},
	"cuCtxGetStreamPriorityRange":  {(*call).ctxGetStreamPriorityRange, inContext},
	"cuCtxEnablePeerAccess":        {(*call).ctxEnablePeerAccess, inContext},
	"cuCtxDisablePeerAccess":       {(*call).ctxDisablePeerAccess, inContext | spared},

	"cuMemGetInfo_v2":               {(*call).memGetInfo, inContext},
	"cuMemAlloc_v2":                 {(*call).memAlloc, inContext},
	"cuMemAllocManaged":             {(*call).memAllocManaged, inContext},
	"cuMemFree_v2":                  {(*call).memFree, spared},
	"cuMemHostAlloc":                {(*call).memHostAlloc, inContext},
	"cuMemAllocHost_v2":             {(*call).memAllocHost, inContext},
	"cuMemFreeHost":                 {(*call).memFreeHost, spared},
	"cuMemHostGetDevicePointer_v2":  {(*call).memHostGetDevicePointer, inContext},
	"cuMemHostRegister_v2":          {(*call).memHostRegister, inContext},
	"cuMemHostUnregister":           {(*call).memHostUnregister, spared},
	"cuMemGetAddressRange_v2":       {(*call).memGetAddressRange, inContext},
	"cuMemGetHandleForAddressRange": {(*call).memGetHandleForAddressRange, inContext},
	"cuPointerGetAttribute":         {(*call).pointerGetAttribute, immune},
	"cuPointerGetAttributes":        {(*call).pointerGetAttributes, immune},
	"cuPointerSetAttribute":         {(*call).pointerSetAttribute, 0},

	"cuMemcpy":             {copier(anySide, anySide, false), inContext},
	"cuMemcpyHtoD_v2":      {copier(deviceSide, hostSide, false), inContext},
	"cuMemcpyDtoH_v2":      {copier(hostSide, deviceSide, false), inContext},
	"cuMemcpyDtoD_v2":      {copier(deviceSide, deviceSide, false), inContext},
	"cuMemcpyAsync":        {copier(anySide, anySide, true), 0},
	"cuMemcpyHtoDAsync_v2": {copier(deviceSide, hostSide, true), 0},
	"cuMemcpyDtoHAsync_v2": {copier(hostSide, deviceSide, true), 0},
	"cuMemcpyDtoDAsync_v2": {copier(deviceSide, deviceSide, true), 0},
	"cuMemcpyPeerAsync":    {(*call).memcpyPeerAsync, 0},
	"cuMemsetD8_v2":        {setter(1, false), inContext},
	"cuMemsetD16_v2":       {setter(2, false), inContext},
	"cuMemsetD32_v2":       {setter(4, false), inContext},
	"cuMemsetD8Async":      {setter(1, true), 0},
	"cuMemsetD16Async":     {setter(2, true), 0},
	"cuMemsetD32Async":     {setter(4, true), 0},

	"cuStreamCreate":             {(*call).streamCreate, inContext},
	"cuStreamCreateWithPriority": {(*call).streamCreateWithPriority, inContext},
	"cuStreamDestroy_v2":         {(*call).streamDestroy, spared},
	"cuStreamQuery":              {(*call).streamQuery, spared},
	"cuStreamSynchronize":        {(*call).streamSynchronize, spared},
	"cuStreamWaitEvent":          {(*call).streamWaitEvent, 0},
	"cuStreamGetCtx":             {(*call).streamGetCtx, 0},
	"cuStreamGetPriority":        {(*call).streamGetPriority, 0},
	"cuStreamGetFlags":           {(*call).streamGetFlags, 0},
	"cuStreamIsCapturing":        {(*call).streamIsCapturing, spared},
	"cuLaunchHostFunc":           {(*call).launchHostFunc, 0},
	"cuEventCreate":              {(*call).eventCreate, inContext},
	"cuEventDestroy_v2":          {(*call).eventDestroy, spared},
	"cuEventRecord":              {(*call).eventRecord, 0},
	"cuEventQuery":               {(*call).eventQuery, spared},
	"cuEventSynchronize":         {(*call).eventSynchronize, spared},
	"cuEventElapsedTime":         {(*call).eventElapsedTime, 0},
	"cuEventElapsedTime_v2":      {(*call).eventElapsedTime, 0},

	"cuModuleLoadData":      {(*call).moduleLoadData, inContext},
	"cuModuleLoadDataEx":    {(*call).moduleLoadDataEx, inContext},
	"cuModuleLoadFatBinary": {(*call).moduleLoadData, inContext},
	"cuModuleUnload":        {(*call).moduleUnload, spared},
	"cuModuleGetFunction":   {(*call).moduleGetFunction, 0},
	"cuModuleGetGlobal_v2":  {(*call).moduleGetGlobal, 0},
	"cuFuncGetParamInfo":    {(*call).funcGetParamInfo, 0},
	"cuFuncGetAttribute":    {(*call).funcGetAttribute, 0},
	"cuFuncSetAttribute":    {(*call).funcSetAttribute, 0},
	"cuFuncLoad":            {(*call).funcLoad, 0},
	"cuLaunchKernel":        {(*call).launchKernel, wide},

	"cuMemGetAllocationGranularity":          {(*call).memGetAllocationGranularity, immune},
	"cuMemAddressReserve":                    {(*call).memAddressReserve, 0},
	"cuMemAddressFree":                       {(*call).memAddressFree, immune | spared},
	"cuMemCreate":                            {(*call).memCreate, 0},
	"cuMemRelease":                           {(*call).memRelease, immune | spared},
	"cuMemMap":                               {(*call).memMap, 0},
	"cuMemUnmap":                             {(*call).memUnmap, immune | spared},
	"cuMemSetAccess":                         {(*call).memSetAccess, 0},
	"cuMemGetAccess":                         {(*call).memGetAccess, 0},
	"cuMemRetainAllocationHandle":            {(*call).memRetainAllocationHandle, 0},
	"cuMemGetAllocationPropertiesFromHandle": {(*call).memGetAllocationProperties, 0},
	"cuMemExportToShareableHandle":           {(*call).memExport, 0},
	"cuMemImportFromShareableHandle":         {(*call).memImport, 0},

	"cuMemPoolCreate":                    {(*call).poolCreate, 0},
	"cuMemPoolDestroy":                   {(*call).poolDestroy, spared},
	"cuMemPoolSetAttribute":              {(*call).poolSetAttribute, 0},
	"cuMemPoolGetAttribute":              {(*call).poolGetAttribute, 0},
	"cuMemPoolSetAccess":                 {(*call).poolSetAccess, 0},
	"cuMemPoolGetAccess":                 {(*call).poolGetAccess, 0},
	"cuMemPoolTrimTo":                    {(*call).poolTrimTo, 0},
	"cuDeviceGetDefaultMemPool":          {(*call).deviceGetDefaultMemPool, 0},
	"cuDeviceGetMemPool":                 {(*call).deviceGetMemPool, 0},
	"cuDeviceSetMemPool":                 {(*call).deviceSetMemPool, 0},
	"cuMemAllocAsync":                    {(*call).memAllocAsync, 0},
	"cuMemAllocFromPoolAsync":            {(*call).memAllocFromPoolAsync, 0},
	"cuMemFreeAsync":                     {(*call).memFreeAsync, spared},
	"cuMemPoolExportToShareableHandle":   {(*call).poolExport, 0},
	"cuMemPoolImportFromShareableHandle": {(*call).poolImport, 0},
	"cuMemPoolExportPointer":             {(*call).poolExportPointer, 0},
	"cuMemPoolImportPointer":             {(*call).poolImportPointer, 0},

	"cuIpcGetMemHandle":     {(*call).ipcGetMemHandle, inContext},
	"cuIpcOpenMemHandle_v2": {(*call).ipcOpenMemHandle, inContext | wide},
	"cuIpcCloseMemHandle":   {(*call).ipcCloseMemHandle, inContext | spared},
	"cuIpcGetEventHandle":   {(*call).ipcGetEventHandle, 0},
	"cuIpcOpenEventHandle":  {(*call).ipcOpenEventHandle, inContext | wide},
}
