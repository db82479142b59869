# Spends about a second in `leaf`, below `middle`.
def leaf(count)
  index = sum = 0
  while index < count
    sum += index & 3
    index += 1
  end
  sum
end

def middle(count) = leaf(count) + 1

def cpu_time = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)

def work
  finish = cpu_time + 0.5
  1000.times { middle(500) } while cpu_time < finish
end

work
# The child runs the code that its parent has compiled.
Process.wait(fork { work })
