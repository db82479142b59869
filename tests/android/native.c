// A native method, in a library that stays inside its APK.
void Java_org_example_Cart_run(void (*generated)(void *), void *argument) {
  generated(argument);
  __asm__ volatile("");
}
