// inlined: works in `leaf`, which is inlined into `caller` through `left` and through `right`.
// Then it keeps the runtime busy, which has many more inlined functions.
package main

var sink uint64

func leaf(x uint64) uint64 {
	for n := 0; n < 30_000_000; n++ {
		x = x*6364136223846793005 + 1
	}
	return x
}

func left(x uint64) uint64 { return leaf(x) + 1 }

func right(x uint64) uint64 { return leaf(x) + 2 }

//go:noinline
func caller() { sink = right(left(sink)) }

func main() {
	caller()
	lists := map[int][]int{}
	for n := 0; n < 500_000; n++ {
		lists[n%50_000] = append([]int{}, n)
	}
}
