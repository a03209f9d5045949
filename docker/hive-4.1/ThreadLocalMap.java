package org.apache.log4j.helpers;

/** Tez needs this class of Log4j 1, which the bridge to Hive's Log4j 2 lacks. */
public final class ThreadLocalMap extends InheritableThreadLocal<Object> {}
