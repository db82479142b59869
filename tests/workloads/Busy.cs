// Spends its time in Leaf, and in the precompiled code of the class library below Format.
using System;
using System.Runtime.CompilerServices;

class Busy {
  static long sink;

  [MethodImpl(MethodImplOptions.NoInlining)]
  static void Leaf() { for (int i = 0; i < 2000000; i++) sink += i; }

  [MethodImpl(MethodImplOptions.NoInlining)]
  static void Format() { for (int i = 0; i < 10000; i++) sink += (i * 0.37).ToString().Length; }

  [MethodImpl(MethodImplOptions.NoInlining)]
  static void Middle() { Leaf(); Format(); sink++; }

  static void Main() { while (Environment.CpuUsage.TotalTime.TotalSeconds < 1.5) Middle(); }
}
