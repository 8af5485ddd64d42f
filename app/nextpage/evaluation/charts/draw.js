// drawChart(element, option) renders an ECharts option with the page's CSS colours.
// It redraws the chart when the element is resized or the colour scheme changes.
const drawChart = (() => {
  const optionsByElement = new Map();
  const resizeObserver = new ResizeObserver((entries) => {
    for (const { target } of entries) if (target.clientWidth) echarts.getInstanceByDom(target).resize();
  });

  function buildTheme() {
    const style = getComputedStyle(document.documentElement);
    const getColor = (name) => style.getPropertyValue(`--${name}`).trim();
    const [textColor, mutedColor, lineColor] = ["ink", "faint", "line"].map(getColor);
    const axisStyle = {
      axisLine: { lineStyle: { color: lineColor } },
      axisTick: { show: false },
      axisLabel: { color: mutedColor, hideOverlap: true },
      nameTextStyle: { color: mutedColor },
      splitLine: { lineStyle: { color: lineColor } },
    };
    return {
      color: [1, 2, 3, 4, 5, 6, 7, 8].map((number) => getColor(`series-${number}`)),
      textStyle: { color: textColor, fontFamily: style.fontFamily },
      title: { textStyle: { color: textColor, fontSize: 14 } },
      legend: { top: 0, textStyle: { color: textColor }, pageTextStyle: { color: mutedColor } },
      grid: { top: 48, right: 20, bottom: 40, left: 52 },
      tooltip: {
        confine: true,
        backgroundColor: getColor("card"),
        borderColor: lineColor,
        textStyle: { color: textColor },
        extraCssText: "white-space: normal; width: max-content; max-width: min(30rem, 80vw)",
      },
      sankey: { label: { color: textColor } },
      categoryAxis: axisStyle,
      valueAxis: axisStyle,
      logAxis: axisStyle,
      timeAxis: axisStyle,
    };
  }

  function renderChart(element, option) {
    const chart = echarts.getInstanceByDom(element) ?? echarts.init(element, buildTheme(), { renderer: "svg" });
    chart.setOption({ animation: false, ...option }, true);
    optionsByElement.set(element, option);
    resizeObserver.observe(element);
    return chart;
  }

  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    for (const [element, option] of optionsByElement) {
      echarts.getInstanceByDom(element).setTheme(buildTheme());
      renderChart(element, option);
    }
  });
  return renderChart;
})();
