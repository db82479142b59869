// trees MS: two goroutines make garbage, and work in `inner`, under `middle` and `outer`.
package main

import (
	"os"
	"strconv"
	"time"
)

type tree struct{ left, right *tree }

func grow(depth int) *tree {
	if depth == 0 {
		return &tree{}
	}
	return &tree{grow(depth - 1), grow(depth - 1)}
}

//go:noinline
func inner(x uint64) uint64 {
	for n := 0; n < 1000000; n++ {
		x = x*6364136223846793005 + 1
	}
	return x
}

//go:noinline
func middle(x uint64) uint64 { return inner(x) + 1 }

func outer(end time.Time, done chan *tree) {
	kept := grow(17)
	// Even a busy machine gives enough rounds to sample.
	for x, round := uint64(1), 0; round < 100 || time.Now().Before(end); x, round = middle(x), round+1 {
		kept.left.left.left = grow(14)
	}
	done <- kept
}

func main() {
	ms, _ := strconv.Atoi(os.Args[1])
	end, done := time.Now().Add(time.Duration(ms)*time.Millisecond), make(chan *tree)
	go outer(end, done)
	go outer(end, done)
	<-done
	<-done
}
