<?xml version="1.0"?>
<trace-query-result><node><schema name="time-profile"><col><name>Weight</name></col></schema>
<row><sample-time id="1">1000000</sample-time><thread id="2" fmt="Main Thread 0x2a (App, pid: 7)"><tid id="3">42</tid><process id="4" fmt="App (7)"><pid id="5">7</pid></process></thread><core id="6">3</core><weight id="7">1000000</weight><backtrace id="8"><frame id="9" name="f&lt;é&gt;"><binary id="10" name="App" path="/App"/></frame><frame id="11" name="main"><binary ref="10"/></frame></backtrace></row>
<row><sample-time id="12">2000000</sample-time><thread ref="2"/><core ref="6"/><weight ref="7"/><backtrace ref="8"/></row>
<row><sample-time id="13">3000000</sample-time><thread ref="2"/><weight id="14">500</weight><tagged-backtrace id="15"><backtrace id="16"><frame ref="11"/></backtrace></tagged-backtrace></row>
<row><sample-time id="17">4000000</sample-time><thread ref="2"/><weight ref="7"/><backtrace id="18"><text-addresses id="19">16 32</text-addresses></backtrace></row>
<row><sample-time id="20">5000000</sample-time><thread ref="2"/><weight ref="7"/><sentinel/></row>
<row><sample-time id="21">6000000</sample-time><thread ref="2"/><thread-state id="22">Blocked</thread-state><weight ref="7"/><backtrace ref="16"/></row>
</node></trace-query-result>
