// cgo: does a fixed amount of work in each of several leaves, in Go and in C. `work` runs twice: on
// the main thread, and on one that Go has started. Then a thread that C has started calls Go.
package main

// #include "calls.h"
import "C"

import (
	"runtime"
	_ "unsafe"
)

const rounds = 40_000_000

var sink uint64

func spin(x uint64) uint64 {
	for n := 0; n < rounds; n++ {
		x = x*6364136223846793005 + 1
	}
	return x
}

// Its frame is deeper than the kernel's copy of the stack.
//
//go:noinline
func deep(index int) byte {
	var buffer [80 << 10]byte
	inDeepGo()
	return buffer[index]
}

//go:noinline
func inDeepGo() { sink = spin(sink) }

//go:noinline
func callsC() { C.c_outer(); C.c_deep() }

//go:noinline
func inCallback() { sink = spin(sink) }

//go:noinline
//export goCallback
func goCallback() {
	inCallback()
	C.in_nested_c()
	deep(0)
	// The goroutine's stack has moved. These take its old place, which C's frames still point to.
	done := make(chan bool)
	for n := 0; n < 100; n++ {
		go overwrite(0, done)
	}
	for n := 0; n < 100; n++ {
		<-done
	}
}

//go:noinline
func overwrite(depth int, done chan bool) {
	if depth < 50 {
		overwrite(depth+1, done)
	} else {
		done <- true
	}
}

//go:noinline
func callsBack() { C.c_calls_back() }

//go:noinline
func inThread() { sink = spin(sink) }

//go:noinline
//export goFromThread
func goFromThread() { inThread() }

//go:linkname nanotime runtime.nanotime
func nanotime() int64

//go:noinline
func inClock() {
	for n := 0; n < rounds/40; n++ {
		sink += uint64(nanotime())
	}
}

//go:noinline
func work() {
	callsC()
	callsBack()
	inClock()
}

func init() { runtime.LockOSThread() }

func main() {
	work()
	done := make(chan bool)
	go func() { work(); done <- true }()
	<-done
	C.run_c_thread()
}
