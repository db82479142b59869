// profiled: writes Go's own cpu.pprof, with labels and an inlined function, and heap.pprof.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
)

var kept [][]byte

func step(x uint64) uint64 {
	for i := 0; i < 100000; i++ {
		x = x*6364136223846793005 + 1
	}
	return x
}

//go:noinline
func work(milliseconds int64) (x uint64) {
	for used := (syscall.Rusage{}); used.Utime.Nano() < milliseconds*1e6; syscall.Getrusage(0, &used) {
		x = step(x)
	}
	return x
}

//go:noinline
func keep() { kept = append(kept, make([]byte, 1<<20)) }

func main() {
	runtime.MemProfileRate = 1
	cpu, _ := os.Create("cpu.pprof")
	pprof.StartCPUProfile(cpu)
	pprof.Do(context.Background(), pprof.Labels("route", "/cart; añadir"), func(context.Context) { work(100) })
	work(200)
	pprof.StopCPUProfile()
	for i := 0; i < 5; i++ {
		keep()
	}
	runtime.GC()
	heap, _ := os.Create("heap.pprof")
	pprof.WriteHeapProfile(heap)
	runtime.KeepAlive(kept)
}
