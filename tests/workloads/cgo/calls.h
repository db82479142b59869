void c_outer(void);
void c_deep(void);
void c_calls_back(void);
void in_nested_c(void);
void run_c_thread(void);
